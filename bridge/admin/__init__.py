"""For operators: health, metrics, the admin API, the dashboard and the API's description."""
