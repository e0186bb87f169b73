# Sums squares in two jobs and an array of two, kills a fifth job, and prints the sum and what the cluster was seen to hold.
options(batchtools.verbose = FALSE, batchtools.progress = FALSE)
library(batchtools)
reg <- makeRegistry("registry", conf.file = NA)
reg$cluster.functions <- makeClusterFunctionsTORQUE("batchtools.tmpl", scheduler.latency = 0)
ids <- batchMap(function(n) {
  if (n == 5) Sys.sleep(600)
  cat("square of", n, "\n")
  n * n
}, n = 1:5)
submitJobs(1:2, resources = list(walltime = 600))
submitJobs(data.frame(job.id = 3:4, chunk = 1), resources = list(walltime = 600, chunks.as.arrayjobs = TRUE))
submitJobs(5, resources = list(walltime = 900))
stopifnot(waitForJobs(1:4, sleep = 0.5), any(grepl("square of 4", getLog(4))))
while (nrow(findRunning(5)) == 0) Sys.sleep(0.1)
killed <- killJobs(5)
writeLines(c(format(reduceResults(`+`, 1:4)), paste(killed$batch.id, killed$killed)))
