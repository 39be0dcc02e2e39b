"""From rendered samples to the tokens and labels of a Hugging Face chat model."""
