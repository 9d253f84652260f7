"""Plain typed data and errors. Nothing here touches a database or knows a provider."""
