"""Project columns off any number of effects, trends and seasons at once."""
