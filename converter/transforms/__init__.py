"""What is done to tensors on their way to the output, one module each."""
