"""A running robot against its model: friction tracking and contact detection."""
