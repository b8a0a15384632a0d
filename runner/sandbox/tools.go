package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// Where a strict sandbox sees its scratch folder, which really lies in qalsh's hidden home.
const (
	scratchMount = "/qalsh-scratch"
	scratchHome  = scratchMount + "/home"
	scratchTemp  = scratchMount + "/tmp"
	scratchCache = scratchMount + "/cache"
)

// makeScratch returns the real path of the user's own folder under Scratch.
func makeScratch(spec Spec) (string, error) {
	if !filepath.IsAbs(spec.Scratch) {
		return "", fmt.Errorf("%q is not an absolute path", spec.Scratch)
	}
	dir := filepath.Join(spec.Scratch, strconv.Itoa(spec.UID))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return follow(dir).real, os.Lchown(dir, spec.UID, spec.GID)
}

// furnishScratch makes what tools expect of a home. Commands may change it all later.
func furnishScratch(user string) error {
	host, _ := os.Hostname() // an address without one still satisfies git
	err := errors.Join(
		os.MkdirAll(scratchHome, 0o700), os.MkdirAll(scratchTemp, 0o700), os.MkdirAll(scratchCache, 0o700),
		// Git makes no commit without an author.
		writeOnce(scratchHome+"/.gitconfig", fmt.Sprintf("[user]\n\tname = %q\n\temail = %q\n", user, user+"@"+host)),
	)
	if err != nil {
		return fmt.Errorf("the device's scratch folder is unusable, so delete it: %w", err)
	}
	return nil
}

func writeOnce(path, content string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Close())
}

// toolchains returns what the programs on a search path need to read, and the
// variables by which they find it now that HOME is elsewhere.
func toolchains(searchPath, home string) (folders, env []string) {
	for _, dir := range filepath.SplitList(searchPath) {
		if dir = filepath.Clean(dir); !filepath.IsAbs(dir) || holdsHome(dir, home) {
			continue
		}
		folders = append(folders, dir)
		switch root := filepath.Dir(dir); {
		case holdsHome(root, home):
		case filepath.Base(root) == ".local": // the rest of it is every application's private data
			folders = append(folders, root+"/lib", root+"/share/uv/python", root+"/share/uv/tools", root+"/share/pipx/venvs")
			env = append(env, "PYTHONUSERBASE="+root)
		case filepath.Base(root) == ".cargo": // the rest of it holds the registry's token
			rustup := filepath.Join(filepath.Dir(root), ".rustup")
			folders, env = append(folders, rustup), append(env, "RUSTUP_HOME="+rustup)
		case isToolchain(root, filepath.Base(dir)):
			folders = append(folders, root)
		}
	}
	return folders, env
}

// isToolchain tells an installed tree from a folder that merely has a bin in it.
func isToolchain(root, programs string) bool {
	return slices.Contains([]string{"bin", "sbin", "shims"}, programs) &&
		slices.ContainsFunc([]string{"lib", "libexec"}, func(name string) bool {
			_, err := os.Stat(filepath.Join(root, name))
			return err == nil
		})
}

// holdsHome reports whether dir is somebody's home, or above one.
func holdsHome(dir, home string) bool {
	dir = follow(dir).real
	return within(follow(home).real, dir) || dir == "/root" || dir == "/home" || filepath.Dir(dir) == "/home"
}
