"""Tables, plots and dashboards of finished runs."""
