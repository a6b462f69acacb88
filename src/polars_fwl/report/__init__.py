"""Tables and plots. They read a result's public tables, and its plan for what each term is."""
