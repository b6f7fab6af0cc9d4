"""What a prior needs in order to run. Exports carry these files, so they import nothing else of Diptych."""
