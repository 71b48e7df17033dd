"""From a request to a report: scheduling the rules, caching, and filtering their findings."""
