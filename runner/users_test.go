package runner

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"qalsh/runner/proctree"
	"qalsh/runner/sandbox"
)

// testRoles are the programs that the test binary can be, by name.
var testRoles = map[string]func() error{"test-daemon": playDaemon, "test-dial": dial}

// expectedVariable tells a repeated run of the tests what its machine should enforce.
const expectedVariable = "QALSH_TEST_ENFORCED"

func TestEnforcedIsWhatTheMachineAllows(t *testing.T) {
	wantIn(t, newDevice(t, sandbox.Auto).enforced(), append(strings.Fields(os.Getenv(expectedVariable)), "run_as=", "sandbox=auto", "kill=")...)
}

// TestAsAnOrdinaryUser repeats the other tests as nobody, on three kinds of machine.
func TestAsAnOrdinaryUser(t *testing.T) {
	needRoot(t)
	setpriv := needProgram(t, "setpriv")
	nobody, err := LookupUser("nobody")
	must(t, err)
	dir := openTempDir(t)
	program, err := os.ReadFile(ownProgram)
	must(t, err)
	writeFile(t, dir+"/tests", string(program), 0o755)

	repeat := func(t *testing.T, prelude, tests, expected string, attr *syscall.SysProcAttr) {
		if !hasNamespaces() {
			t.Skip("needs user namespaces")
		}
		script := fmt.Sprintf("%s exec %s --reuid %d --regid %d --clear-groups ./tests -test.run '%s' -test.short", prelude, setpriv, nobody.UID, nobody.GID, tests)
		command := exec.Command("sh", "-c", script)
		command.Dir, command.SysProcAttr, command.Env = dir, attr, []string{"PATH=" + testPath, "GORACE=atexit_sleep_ms=0", expectedVariable + "=" + expected}
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
	}
	t.Run("with no cgroup", func(t *testing.T) {
		t.Parallel()
		repeat(t, "", ".", "kill=subreaper", nil)
	})
	t.Run("with a cgroup", func(t *testing.T) {
		t.Parallel()
		cgroup, err := proctree.MakeCgroup(nobody.UID)
		if err != nil {
			t.Skipf("needs a writable cgroup: %v", err)
		}
		defer cgroup.Remove()
		must(t, os.Chmod(strings.TrimSuffix(cgroup.Worker.Name(), "/worker"), 0o755))
		repeat(t, "", "Enforced|Cgroup|Cancel|Leftovers|Close|Roots", "kill=cgroup", &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(cgroup.Worker.Fd())})
	})
	t.Run("with no namespaces", func(t *testing.T) {
		t.Parallel()
		// The limit is that of a new user namespace, not the machine's.
		same := []syscall.SysProcIDMap{{Size: 1 << 16}}
		repeat(t, "echo 0 >/proc/sys/user/max_user_namespaces &&", "Enforced|Hidden|Endings|Leftovers|Namespaces", "hidden=landlock",
			&syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: same, GidMappings: same, GidMappingsEnableSetgroups: true})
	})
}

func TestStrictNeedsNamespaces(t *testing.T) {
	if os.Geteuid() == 0 || hasNamespaces() {
		t.Skip("needs an ordinary user who may make no namespace")
	}
	d := newDevice(t, sandbox.Strict)
	_, err := d.Prepare(d.Confinement)
	wantIn(t, fmt.Sprint(err), "sandbox: strict needs", "run_as")
}

func TestAServiceAccountHasNoShellOfItsOwn(t *testing.T) {
	for _, name := range []string{"nobody", "no-such-user"} {
		if shell := loginShell(name); shell != "" {
			t.Errorf("%s has the shell %s, which would be chosen over bash", name, shell)
		}
	}
}
