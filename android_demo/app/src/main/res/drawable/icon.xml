<?xml version="1.0" encoding="utf-8"?>
<vector xmlns:android="http://schemas.android.com/apk/res/android"
    android:width="48dp"
    android:height="48dp"
    android:viewportHeight="48"
    android:viewportWidth="48">
    <path android:fillColor="#14323F" android:pathData="M0,0h48v48h-48z" />
    <path android:fillColor="#FFFFFF" android:pathData="M22,14c-8,0 -13,12 -13,24l13,-4zM26,14c8,0 13,12 13,24l-13,-4z" />
</vector>
