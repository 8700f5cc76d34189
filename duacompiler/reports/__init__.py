"""What a compile or a check tells the user."""
