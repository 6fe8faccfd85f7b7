"""The task registry: which login opens which scope, and what each task has read."""

from outgate._tasks.listening import Listeners
from outgate._tasks.registry import Conflict, TaskRegistry, TooManyTasks
from outgate._tasks.task import LiveTask, NoSuchTask

__all__ = ["Conflict", "Listeners", "LiveTask", "NoSuchTask", "TaskRegistry", "TooManyTasks"]
