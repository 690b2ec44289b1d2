"""Mail, as text and as HTML, from templates that a site can replace."""
