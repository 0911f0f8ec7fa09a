"""Generated from proto/ by clients/generate."""
