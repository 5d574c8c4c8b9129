"""A budget of model calls: an `allocation` lays particles out, and a `schedule` paces them."""
