"""What we write and print for people and other tools."""
