package files

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// pack archives what pattern names, each match under its base name. A match
// that is a link is followed; links inside a directory stay links.
func pack(w io.Writer, pattern string) error {
	matches := []string{pattern}
	if _, err := os.Stat(pattern); err != nil {
		if matches, _ = filepath.Glob(pattern); len(matches) == 0 {
			return err
		}
	}
	archive := tar.NewWriter(w)
	for _, match := range matches {
		root, err := filepath.EvalSymlinks(match)
		if err != nil {
			return err
		}
		err = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			return packEntry(archive, path, filepath.Join(filepath.Base(filepath.Clean(match)), path[len(root):]), info)
		})
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

func packEntry(archive *tar.Writer, path, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	default:
		if name == filepath.Base(name) {
			return fmt.Errorf("%s is neither a regular file nor a directory", path)
		}
		// A socket or pipe inside a directory has no content to lose.
		return nil
	}
	if err := archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := io.CopyN(archive, file, header.Size); err != nil {
		return fmt.Errorf("copy %s: %w", path, err)
	}
	return nil
}

// unpack puts an archive's content into target if that is a directory, and
// else under the name target. A directory is merged with a target of its own
// name, so that a job's second attempt does not nest it.
func unpack(r io.Reader, target string) error {
	info, err := os.Stat(target)
	isDir := err == nil && info.IsDir()
	if err != nil && strings.HasSuffix(target, "/") {
		return err
	}
	archive, root := tar.NewReader(r), ""
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		top, rest, _ := strings.Cut(header.Name, "/")
		switch {
		case !filepath.IsLocal(header.Name) || header.Name != filepath.Clean(header.Name) || rest != "" && root == "":
			return fmt.Errorf("cannot copy something named %q", header.Name)
		case rest != "":
		case isDir && (header.Typeflag != tar.TypeDir || top != filepath.Base(target) || strings.HasSuffix(target, "/")):
			root = filepath.Join(target, top)
		case !isDir && root != "":
			return fmt.Errorf("%s is not a directory, so it cannot take several files", target)
		default:
			root = target
		}
		if err := unpackEntry(archive, header, filepath.Join(root, rest)); err != nil {
			return err
		}
	}
}

// unpackEntry replaces a file only with a whole one, which also makes it safe to copy a file onto itself.
func unpackEntry(content io.Reader, header *tar.Header, path string) error {
	mode := fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			return nil
		}
		return os.Mkdir(path, mode|0o700)
	case tar.TypeSymlink:
		return renameio.Symlink(header.Linkname, path)
	}
	// As with cp, writing goes through a link, and never replaces a device.
	if real, err := filepath.EvalSymlinks(path); err == nil {
		if info, err := os.Stat(real); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", path)
		}
		path = real
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return fmt.Errorf("create %s: %w", path, errors.Unwrap(err))
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	if err := os.Chtimes(file.Name(), header.ModTime, header.ModTime); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
