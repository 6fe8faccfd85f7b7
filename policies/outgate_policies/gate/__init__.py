"""What a request would do, whether a person must agree to it, and the words in which they are asked."""
