#!/bin/sh
# Adds what Rowtide needs to a folder that holds only the program, so that it can be an image's root.
set -eu
root=$1
program=$root/usr/local/bin/rowtide

strip "$program"
ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents --dereference --target-directory "$root"
cp --parents --target-directory "$root" /etc/ssl/certs/ca-certificates.crt
cp --parents --recursive --target-directory "$root" /usr/share/zoneinfo
echo 'rowtide:x:65532:65532::/var/lib/rowtide:' > "$root/etc/passwd"
install --directory "$root/var/lib/rowtide"
install --directory --mode 1777 "$root/tmp"
