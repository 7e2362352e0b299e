"""The HTML page about a network and its hardware. `document` joins the other modules' sections."""
