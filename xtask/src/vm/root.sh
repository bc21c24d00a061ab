#!/bin/sh
# Makes files/ and root.cpio of the packages in the folder $1, and removes those.
set -eu

mkdir files
for folder in bin sbin lib lib64; do
    mkdir -p files/usr/$folder
    ln -s usr/$folder files/$folder
done
for package in "$1"/*.deb; do
    dpkg-deb --fsys-tarfile "$package" |
        tar -x -C files --keep-directory-symlink --exclude=./usr/share --exclude=gconv
    rm "$package"
done
cd files
mkdir -p dev mnt proc sys tmp
find . | cpio --quiet --create --format=newc --owner=0:0 >../root.cpio
