"""What the admin port serves: the API and the console."""
