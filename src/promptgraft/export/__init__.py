"""The PEFT adapter and the model folder, with their cards."""
