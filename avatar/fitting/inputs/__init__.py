"""Reading scans, and picking a person's points out of them."""
