"""The health page's data, status, drift, gauges and alerts."""
