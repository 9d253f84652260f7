"""Recording a reply as it streams in."""
