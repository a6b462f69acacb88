"""Where the rows lie: in memory, behind a lazy query, or on workers."""
