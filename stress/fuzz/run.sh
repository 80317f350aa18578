#!/bin/sh
# Fuzzes the schema parser under AddressSanitizer and UBSan. Arguments go to libFuzzer.
# It needs clang and its runtime (on Debian 12: apt-get install clang libclang-rt-14-dev).
set -eu
cd "$(dirname "$0")/../.."
out=build/fuzz
mkdir -p $out/corpus
split -l 1 stress/fuzz/seeds.txt $out/corpus/seed-

"${CLANGXX:-clang++}" -std=c++20 -O1 -g -Icsrc -Icsrc/include -o $out/schema_fuzzer \
  -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
  stress/fuzz/schema_fuzzer.cpp csrc/core/*.cpp

exec $out/schema_fuzzer -max_total_time=600 -timeout=10 -print_final_stats=1 \
  -artifact_prefix=$out/ "$@" $out/corpus
