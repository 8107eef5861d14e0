"""Reading printed text: a page is cut into lines, and each line into the likeliest characters."""
