"""The drivers. Each takes a plan and its rows through the stages that it needs."""
