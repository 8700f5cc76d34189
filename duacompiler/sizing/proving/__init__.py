"""`--prove`: counts from bounds that hold on a whole box."""
