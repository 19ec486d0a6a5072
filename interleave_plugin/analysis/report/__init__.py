"""The HTML report: `report_data` becomes a `summary` and `sections`, and those a `page`."""
