"""Health figures, metrics, and the incidents that the worker looks for."""
