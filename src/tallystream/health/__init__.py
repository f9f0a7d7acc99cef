"""Where every message went: the health panels, the audit, and what monitors them."""
