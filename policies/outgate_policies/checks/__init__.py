"""What a scope has against a request, and the verdict that weighs it all."""
