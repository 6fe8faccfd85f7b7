"""`outgate doctor`: does the way through the proxy work, and are the ways round it closed?"""
