"""Our own method: one criterion chooses the outliers and the fit. See docs/robust-fit.md."""
