import time


def eventually(check, seconds=20, what=None):
    """Poll until `check()` is true, and return its value. `what` may be a function, called on failure."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := check()):
        if time.monotonic() > deadline:
            detail = what() if callable(what) else what
            raise AssertionError(f"still {value!r} after {seconds} s" + (f": {detail}" if detail else ""))
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
