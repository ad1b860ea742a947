"""What joins a method to the tables: its data, its training and its evaluation."""
