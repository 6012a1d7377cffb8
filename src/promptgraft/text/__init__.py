"""From an example to tokens: layouts, limits and spelling. Nothing here needs a model's weights."""
