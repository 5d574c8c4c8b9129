"""Results as files: `tables` and `folders` of data, and a `report` as a `page` or a `workbook`."""
