"""Tables for people, each described once. The terminal and the page both draw them."""
