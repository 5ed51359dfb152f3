"""The paper's tables: which runs they need, making those runs, and comparing them."""
