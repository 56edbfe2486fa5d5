"""What every part shares: ops and `bind`, stand-ins for arrays, nested arguments and modes."""
