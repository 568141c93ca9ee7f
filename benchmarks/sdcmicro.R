# sdcMicro's side of benchmarks/control.py: Rscript sdcmicro.R JOB FILE K. The last line is the result.
suppressMessages(library(sdcMicro))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[2], stringsAsFactors = TRUE)
k <- as.integer(arguments[3])
seconds <- system.time(result <- switch(arguments[1],
  mdav = microaggregation(table, method = "mdav", aggr = k)$mx,
  suppress = kAnon(table, keyVars = names(table), k = k)$xAnon,
  risk = measure_risk(table, keyVars = setdiff(names(table), c("sampling_weight", "ori_hid")), w = "sampling_weight", hid = "ori_hid")
))[["elapsed"]]
figures <- switch(arguments[1],
  mdav = 100 * mean(colSums((table - result)^2) / colSums(scale(table, scale = FALSE)^2)),
  suppress = sum(is.na(result)),
  risk = c(sum(result$Res[, "fk"] == 1), sum(result$Res[, "risk"]), result$hier_risk_ER)
)
cat("\n", seconds, format(figures, digits = 10), "\n")
