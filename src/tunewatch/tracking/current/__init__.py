"""Work out from the journal what holds today. Every command and page shows this."""
