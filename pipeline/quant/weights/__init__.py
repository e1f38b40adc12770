"""Integer weights and biases: rounded to nearest, or refitted and rounded by GPTQ."""
