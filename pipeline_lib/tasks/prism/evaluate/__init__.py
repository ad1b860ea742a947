"""What PRISM's streams hold, always beside chance and the frozen backbone."""
