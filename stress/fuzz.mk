.PHONY: fuzz

fuzz: ## Fuzz the schema parser for ten minutes (needs clang; ARGS=-max_total_time=60 for one)
	sh stress/fuzz/run.sh $(ARGS)
