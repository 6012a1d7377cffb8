"""A T5 engine for frozen weights. docs/architecture.md says where its speed comes from."""
