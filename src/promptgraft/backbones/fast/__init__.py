"""What the fast engines share: products, packing and searching."""
