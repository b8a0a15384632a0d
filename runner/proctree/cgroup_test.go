package proctree

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

func TestParseCgroupMounts(t *testing.T) {
	got := parseCgroupMounts(`45 36 0:41 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,name=systemd
46 36 0:42 / /sys/fs/cgroup/unified rw,relatime shared:4 - cgroup2 cgroup2 rw
47 32 0:42 /box /srv/my\040groups rw - cgroup2 none rw
`)
	if want := []cgroupMount{{"/", "/sys/fs/cgroup/unified"}, {"/box", "/srv/my groups"}}; !slices.Equal(got, want) {
		t.Errorf("%v, want %v", got, want)
	}
}

// TestSweepTakesOnlyTheAbandoned has a second copy of the test binary make a cgroup and die.
func TestSweepTakesOnlyTheAbandoned(t *testing.T) {
	const childVariable = "QALSH_TEST_ABANDON"
	own, err := MakeCgroup(os.Geteuid())
	if err != nil {
		t.Skipf("needs a writable cgroup: %v", err)
	}
	defer own.Remove()
	if os.Getenv(childVariable) != "" {
		sleeper := exec.Command("sleep", "60")
		sleeper.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(own.Worker.Fd())}
		if sleeper.Start() == nil {
			os.Stdout.WriteString(own.outer.Name())
			syscall.Exit(0)
		}
		t.FailNow()
	}
	maker := exec.Command("/proc/self/exe", "-test.run", t.Name())
	maker.Env = append(os.Environ(), childVariable+"=1")
	abandoned, err := maker.Output()
	if err != nil {
		t.Fatal(err)
	}
	// Another daemon on this machine may be sweeping it at the same moment.
	patiently(killWait, func() bool {
		SweepCgroups()
		_, err = os.Stat(string(abandoned))
		return err != nil
	})
	if !os.IsNotExist(err) {
		t.Errorf("%s is still there: %v", abandoned, err)
	}
	if _, err := os.Stat(own.Worker.Name()); err != nil {
		t.Errorf("a live one went too: %v", err)
	}
}
