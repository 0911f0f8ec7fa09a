"""Routes: takes jobs under a lease, delivers them, and stores what the policy decides."""
